"""The commands that work beside a run: doctor, cache, bench, quantize, review and import."""
