"""What notebook `speed` races the product against, and how it measures."""
