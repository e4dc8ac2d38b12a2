from edgeeval.cli import main

main(prog_name="edgeeval")
