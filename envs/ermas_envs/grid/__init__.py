"""The bimatrix and N-matrix games."""
