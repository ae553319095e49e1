"""Everything beyond the core protocol. Each feature plugs in through `_call/feature.py`."""
