"""Tables of facts about models, from which batteries build profiles.

- `catalog.py` has the models that several wires serve, and `table.py` finds the rows for a model.
- `template_markers.py` lists the markers of chat templates, and `chat_templates.py` says which model has which.
"""
