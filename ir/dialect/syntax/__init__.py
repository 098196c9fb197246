"""The text of the ops: what their `print` and `parse` methods are made of."""
