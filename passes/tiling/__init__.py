"""The passes that turn scheduled nests into sequential loops over unrolled vectors."""
