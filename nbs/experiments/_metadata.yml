# No sidebar lists these pages. The results that each one makes link to it.
sidebar: manual
