"""The engines, which run ops. `base.py` says what one is, and `registry.py` lists them."""
