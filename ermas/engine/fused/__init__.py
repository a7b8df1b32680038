"""The CPU fast path for small dense networks on finite games: the whole update in one kernel."""
