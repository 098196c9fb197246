"""`lw.fold`, and what goes along an axis in order: searches, scans and `lw.top_k`."""
