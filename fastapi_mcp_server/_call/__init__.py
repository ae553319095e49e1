"""Serving one message. `serve.py` shows the whole order; `feature.py` is how everything else plugs in."""
