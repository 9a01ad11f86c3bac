from sayline.cli import main

raise SystemExit(main())
