"""`Compiled.export`: an object file and a C header."""
