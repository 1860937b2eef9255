"""What a notebook needs in JupyterLab, where cells run in any order and files are saved."""
