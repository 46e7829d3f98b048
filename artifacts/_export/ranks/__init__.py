"""What a rank learns from the others, and leaves for them."""
