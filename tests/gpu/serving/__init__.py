"""What check-vllm is made of."""
