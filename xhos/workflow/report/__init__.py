"""The HTML report: its page, the parts that panels share, and figures."""
