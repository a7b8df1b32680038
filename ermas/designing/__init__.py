"""`ermas design`: the parameters of a mechanism that do best in the worst case."""
