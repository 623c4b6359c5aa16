#!/usr/bin/env bash
# The thesis's card sweep on every host of a Cloud TPU slice. Not yet run on such hardware.
#   experiments/launch/tpu_pod.sh TPU_NAME ZONE SHARED_FOLDER
# SHARED_FOLDER is a POSIX file system that all hosts mount, such as Filestore, and holds this
# checkout as cbm_jax/. The run needs locks and atomic renames, which a bucket does not give.
set -euo pipefail
name=$1 zone=$2 shared=$3

everywhere() {
  gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all --command="$1"
}

everywhere "python3 -m venv ~/cbm && ~/cbm/bin/pip install '$shared/cbm_jax[tpu]'"
# On 32 chips this is eight members, each with its batch split four ways.
everywhere "CBM_JAX_CACHE='$shared/cache' ~/cbm/bin/cbm-jax run --cluster=tpu --preset=thesis \
  --precision=bfloat16 --data=random_cards,poker_cards,class_level_cards --seeds=0-7 \
  --devices_per_member=4 --compilation_cache='$shared/compiled' --out='$shared/thesis'"
