"""Finds and downloads models, checks their files, and formats their chats."""
