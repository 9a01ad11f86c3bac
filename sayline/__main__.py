from sayline.cli.main import main

raise SystemExit(main())
