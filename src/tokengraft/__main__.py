from tokengraft.cli import main

raise SystemExit(main())
