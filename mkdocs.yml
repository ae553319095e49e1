site_name: fastapi_mcp_server
site_description: Serve the Model Context Protocol from FastAPI, with the dependencies you already have.
use_directory_urls: false  # So that the built site can be read from disk.

theme:
  font: false  # Web fonts would come from a third party.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections

nav:
  - Start here:
      - Tutorial: index.md
      - Installation: install.md
      - Hosts: hosts.md
  - Offer your routes:
      - Exposed routes: exposed-routes.md
      - Shaping tools: shaping.md
      - Large APIs: large-apis.md
  - Write tools:
      - Tools: tools.md
      - Dependencies: dependencies.md
      - Errors: errors.md
      - Questions to the user: questions.md
      - Browser page: page.md
      - Testing: testing.md
  - Control access:
      - Auth: auth.md
      - Login for your own users: login.md
      - Scopes, visibility and rate limits: policy.md
      - Audit log: audit.md
  - Go to production:
      - Security: security.md
      - Deployment: deployment.md
      - Workers and storage: backends.md
      - Traces, metrics and logs: telemetry.md
  - Offer more than tools:
      - Resources: resources.md
      - Prompts and skills: prompts.md
      - Background tasks: tasks.md
      - HTML views (Apps): apps.md
      - Localization: localization.md
  - Use other servers:
      - One endpoint for many servers: gateway.md
      - Client: client.md
  - Look up:
      - Moving from another package: moving.md
      - API reference: reference.md
      - Command line: command-line.md
      - Limits: limits.md
      - Protocol: protocol.md
      - Performance: performance.md

markdown_extensions:
  - admonition
  - tables
  - toc:
      permalink: true
      toc_depth: 3  # The API reference lists its classes, and not each of their members.
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: ["."]
      check_paths: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: ["."]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            line_length: 88
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
