"""The rules of a sale, with no I/O."""
