"""Speed and memory, beside the alternatives. Run `make bench` on an idle machine."""
