import re
import shutil
import socket
import subprocess
import time

import pytest

import cbm_jax
from cbm_jax.study.job import open_study
from tests.conftest import HOSTILE, installed, once
from tests.support import start

INTERFACES = ("suggestion", "three_concepts", "concepts", "maps")
GROUPS = ", ".join(
    f'{{ name = "{name}", model = "m", interface = "{name}" }}' for name in INTERFACES
)


def prepared(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "study.toml").write_text(f'title = "<i>Study</i>"\ngroups = [{GROUPS}]\n{text}')
    open_study(folder / "study.toml")


@pytest.fixture
def labelling(lamp_run, tmp_path):
    """The file of a fresh study that has a group for each interface."""
    text = f"""
        design = "labelling"
        samples = [3, 5]
        method = "thesis"
        models.m = {{ run = "{lamp_run}", mode = "sequential", bottleneck = "logit", seed = 0 }}
        class_names.two = "Both <b>lamps</b>"
        concept_descriptions."{HOSTILE[0]}" = "The <u>first</u> lamp."
    """
    return (
        shutil.copytree(once("labelling", lambda folder: prepared(folder, text)), tmp_path / "s")
        / "study.toml"
    )


@pytest.fixture
def recruiting(labelling):
    lines = """
        recruitment.id_parameter = "PROLIFIC_PID"
        recruitment.completion_code = "C1<2>"
        recruitment.return_url = "https://recruiter.invalid/done?cc=C1&x=2"
    """
    labelling.write_text(labelling.read_text() + lines)
    return labelling


@pytest.fixture
def blackjack(tmp_path):
    def make(folder):
        settings = {"num_samples": 300, "image_size": 16, "epochs": 2, "predictor_epochs": 30}
        cbm_jax.train("blackjack", out=folder / "run", modes="independent", seeds=0, **settings)
        prepared(
            folder,
            'design = "blackjack"\ngames = 2\nprepared_games = 4\n'
            'method = "gradient"\nquestionnaires = ["sus", "scs"]\nmodels.m.run = "run"',
        )

    return shutil.copytree(once("blackjack", make), tmp_path / "s") / "study.toml"


@pytest.fixture
def serve():
    """Starts the real server on a free loopback port. Returns its process and its address."""
    processes = []

    def begin(file, port=0, *flags):
        processes.append(
            process := start("-m", "cbm_jax", "study", "serve", file, f"--port={port}", *flags)
        )
        return process, re.search(r"http://127\.0\.0\.1:\d+/", process.stderr.readline())[0]

    yield begin
    for process in processes:
        process.kill()
        process.communicate()


NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off; client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {
    listen 127.0.0.1:PORT ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    location /study/ { proxy_pass ADDRESS; proxy_set_header X-Forwarded-Proto $scheme; }
  }
}
"""


@pytest.fixture
def proxy(tmp_path):
    """Puts nginx, with HTTPS, before an address. Returns the study's address under a path there."""
    nginx, openssl, processes = installed("nginx"), installed("openssl"), []

    def begin(address):
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=study -keyout key.pem -out cert.pem"
        subprocess.run([openssl, *request.split()], cwd=tmp_path, check=True, capture_output=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        settings = NGINX.replace("PORT", str(port)).replace("ADDRESS", address)
        (tmp_path / "nginx.conf").write_text(settings)
        processes.append(
            subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"])
        )
        while not (tmp_path / "nginx.pid").exists():
            assert processes[-1].poll() is None
            time.sleep(0.02)
        return f"https://127.0.0.1:{port}/study/"

    yield begin
    for process in processes:
        process.kill()
        process.wait()
