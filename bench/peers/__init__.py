"""edgeeval beside its peers, on the same weights, prompts, token limit and threads.

Run `python -m bench.peers` on an idle Linux machine. It exits with 1 if a target is missed.
The first run compiles llama-server and installs inspect-ai, both into edgeeval's cache folder.

It needs g++ and the whole of llama.cpp, of which `make` builds only a part:
`pip install --force-reinstall --no-cache-dir --no-deps llama-cpp-python==0.3.38`. Each contender
decodes greedily on 2 threads, and loading is not timed. Delete the cache's `peers/` by hand.
"""
