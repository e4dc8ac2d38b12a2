"""Files to Items, and Items to the text that a model is sent.

`tables` reads any file as Records, with one reader for each format. `user_files`, `published`,
`replies` and `labelled` each find the column of every field, and `items` makes the Items.
"""
