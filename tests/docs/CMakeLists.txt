tutti_script_test(docs test_docs.py)
