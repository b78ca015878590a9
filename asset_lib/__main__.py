from asset_lib.cli import main

raise SystemExit(main())
