"""Every Hugging Face text architecture, and other libraries, as one pytest suite. See docs/huggingface.md."""
