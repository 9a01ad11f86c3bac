"""The small Llama that answers when there is no chat server, and its worker."""
