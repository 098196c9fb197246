"""The `lw` dialect. Each op's class has its operands, properties, traits, verifier and syntax; `ops` lists them."""
