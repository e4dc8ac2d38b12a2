from edgeeval.cli import start

start()
