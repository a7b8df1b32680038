"""What only the tax figure needs: its stages, its checks, and its tables and plots."""
