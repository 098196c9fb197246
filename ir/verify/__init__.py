"""The checks of a module: `rules` for any, and `safety` for IR that the compiler did not make."""
