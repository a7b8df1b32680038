"""`ermas report`: one self-contained HTML page for a directory of results."""
