"""The worst case of a mechanism at given parameters: a witness and a proven floor."""
