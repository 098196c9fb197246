"""`Compiled.save_html`: one page that links a kernel's source, IR and assembly."""
