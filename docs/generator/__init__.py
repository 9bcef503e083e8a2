"""What `generate.py` writes into the docs."""
