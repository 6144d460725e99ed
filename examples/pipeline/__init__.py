"""What the example scripts share: one data module, one training loop, and their reports."""
