"""Corrects a model's profile from the errors with which a provider rejects requests.

Such a correction is called a *lesson*.

- `learn.py` derives lessons, with the help of the `*_lessons.py` file for each topic.
- `request_lessons.py` covers forced tools, output limits, roles and call ids.
- `lesson_store.py` stores and applies lessons, and `shared_lessons.py` decides which may reach other conversations.
- `suspects.py` looks for the rejected file or arguments when no lesson applies.
"""
