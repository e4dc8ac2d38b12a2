"""edgeeval beside its peers, on the same weights, prompts, token limit and threads.

Run `python -m bench.peers` on an idle Linux machine. It exits with 1 if a target is missed.
The first run compiles llama-server and installs inspect-ai, both into edgeeval's cache folder.
"""
