"""Finds and downloads models, formats their chats, and cleans up their replies."""
