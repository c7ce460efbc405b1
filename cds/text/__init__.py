"""Finds the values that reports and notes state, by the patterns in `mappings/text/`.

- `attachments` and `converter` turn a document into plain text.
- `mentions` is the way in: it gives each value, and where the text states it.
- `pattern_files` loads the word lists and rules for one input.
- `lexicon` cuts text into `tokens`, with `line_breaks` and `numerals` for the hard parts.
- `passage` applies the rules, whose patterns `token_patterns` matches.
- `pairings` reads tables, and lists that end in "respectively".
- `quotes` chooses the words to show.
"""
