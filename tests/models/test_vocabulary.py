import json
import subprocess
import sys

from tests.support.models import edit_json, linked_copy

TEXT = "Café 你\u200b好 1234<|im_end|> <extra>  🔒\r\n" * 3
PROGRAM = """
import json, sys
from edgeeval.models import source
from edgeeval.models.chat import Chat
from edgeeval.models.vocabulary import read_vocabulary
words = read_vocabulary(source.resolve(sys.argv[1]))
Chat(words).request([("user", "Hello")], 1)
ids = words.encode(json.load(sys.stdin))
heavy = sorted({"torch", "transformers"} & set(sys.modules))
print(json.dumps([ids, words.decode(ids), list(map(words.token, ids)), words.size, heavy]))
"""


def test_a_fresh_process_tokenizes_as_transformers_does_without_importing_it(tiny, tmp_path):
    from transformers import PreTrainedTokenizerFast

    folder = linked_copy(tiny, tmp_path / "model")
    # Transformers adds a token that only the settings name, and ignores this truncation.
    edit_json(folder / "tokenizer_config.json", pad_token="<extra>")
    (folder / "special_tokens_map.json").unlink()
    cut = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    edit_json(folder / "tokenizer.json", truncation=cut)
    command = [sys.executable, "-c", PROGRAM, folder]
    found = json.loads(subprocess.check_output(command, input=json.dumps(TEXT), text=True))
    theirs = PreTrainedTokenizerFast.from_pretrained(folder)
    ids = theirs.encode(TEXT, add_special_tokens=False)
    assert len(theirs) - 1 in ids
    assert found == [ids, TEXT, theirs.convert_ids_to_tokens(ids), len(theirs), []]
