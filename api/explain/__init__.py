"""`Compiled.explain`: what the compiler made of a kernel, in words."""
