"""Every run behind a figure of the paper, and then the figure."""
