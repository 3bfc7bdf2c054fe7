"""What runs inside `qcluster`: the workers that answer doorbells, and one keeper beside them."""
