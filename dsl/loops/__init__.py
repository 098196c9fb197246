"""`lw.range`: loops whose body is traced once, and the variables that they carry."""
