tutti_script_test(release_files test_release.py Files)
tutti_script_test(release_programs test_release.py Programs)
