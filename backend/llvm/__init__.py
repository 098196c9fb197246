"""Writing LLVM's text, and compiling and linking it. Every target shares this."""
