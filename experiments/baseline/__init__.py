"""The same models and training in plain PyTorch: the peer in benchmarks and parity tests."""
