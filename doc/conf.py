project = "ovn-lb-provider"
extensions = ["oslo_config.sphinxext"]
highlight_language = "none"
html_show_copyright = False
