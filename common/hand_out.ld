/* Puts the functions that a hand-out runs side by side, in pinmemd and in libpinmem.
 *
 * Both wake with a cold TLB, so each page of code costs a walk of the page tables. Left where they
 * fall, these functions touch more than twice as many pages.
 *
 * The patterns match mangled names, where each word follows its length: 6Server4read is
 * Server::read, with its lambdas, and 5Lease[CD] are Lease's constructors and destructor. A
 * function that is missing here, or a pattern that matches nothing, costs only time.
 */
SECTIONS {
  .text.hand_out : {
    /* The library, until it has sent its request and once it has the grant. */
    *(.text.pinmem_acquire .text._Z*check_acquire_options* .text._Z*4capi10read_sized*
      .text._Z*13declared_size* .text._Z*4capi7deliverI12pinmem_slice* .text._Z*6client7acquireE*
      .text._Z*13receive_slice* .text._Z*13receive_grant* .text._Z*13grant_request*7Acquire*
      .text._Z*7Session8exchange* .text._Z*7Session4link* .text._Z*7Session4wait*
      .text._ZN6pinmem6client4Link4Call* .text._Z*6client4Link4send* .text._Z*6client4Link3end*
      .text._ZN6pinmem6client8Assembly* .text._Z*7Mapping7map_new* .text._Z*9hand_over*
      .text._Z*10ParentOnly* .text._Z*11slice_index* .text._ZSt5erase*4Link4Call*
      .text._Z*_Variant_storage*6client5Reply*)

    /* The daemon's loop, and its connections. */
    *(.text._Z*Poller4wait* .text._Z*7Manager3run* .text._Z*7Tenants6follow*
      .text._ZNSt*6Server10identified* .text._Z*6Server4read* .text._Z*6Server12room_for_fds*
      .text._Z*10Connection5start* .text._Z*10Connection5flush* .text._Z*10Connection5queue*
      .text._Z*10Connection9send_next* .text._Z*10Connection14has_unread_fds*
      .text._Z*14RequestHandler6handle* .text._Z*14RequestHandler2on*7Acquire*
      .text._Z*11check_flags* .text._Z*11GrantSender* .text._Z*9Histogram7observe*)

    /* Its books and its ledger. */
    *(.text._Z*10LeaseTable6submit* .text._Z*10LeaseTable4save* .text._Z*10LeaseTable8note_use*
      .text._Z*5Queue6submit* .text._Z*5Queue5serve* .text._Z*5Queue8consider*
      .text._Z*5Queue6choose* .text._Z*7Waiters3add* .text._Z*7Waiters4pass*
      .text._Z*7Waiters7look_at* .text._Z*6Claims5clear* .text._Z*6Claims4plan*
      .text._Z*6Claims4room* .text._Z*6Claims9allowance* .text._Z*9make_plan* .text._Z*5Debts3pay*
      .text._Z*8Accounts5check* .text._Z*8Accounts8obstacle* .text._Z*18check_cgroup_known*
      .text._Z*5Pools5bytes* .text._Z*5Pools6ladder* .text._Z*4Pool5spare* .text._Z*13stocked_sizes*
      .text._Z*6Leases5enter* .text._Z*6Leases6charge* .text._Z*6Leases4find*
      .text._Z*14note_creations* .text._Z*5Names5serve* .text._Z*13is_over_limit*
      .text._Z*11ExtentTable7quality* .text._Z*14StockRegistrar8withdraw* .text._Z*9record_of*
      .text._ZNSt17_Function_handlerIFvNSt6chrono*7ManagerC*
      .text._Z*6Ledger3put*11LeaseRecord* .text._Z*6Ledger6commit* .text._Z*7Journal3put*
      .text._Z*4core7Request[CD]* .text._Z*4core7Outcome[CD]* .text._Z*4core5Lease[CD]*
      .text._Z*4core6Ticket[CD]* .text._Z*4core8Identity[CD]*)

    /* Packets. */
    *(.text._Z*11send_packet* .text._Z*14receive_packet* .text._Z*6??code*7Acquire*
      .text._ZN6pinmem8protocol6Reader* .text._ZN6pinmem8protocol6Writer* .text._ZN*2Fd3get*)

    /* The standard library's templates that all of these use. */
    *(.text._ZNSt7__cxx1112basic_stringIc* .text._ZNSt16_Sp_counted_base*
      .text._ZNSt14_Function_base* .text._ZNSt12_Vector_baseI[jm]*
      .text._ZNSt22_Optional_payload_baseIN6pinmem5Error*
      .text._ZNSt6vectorIN6pinmem2Fd* .text._ZNSt6vectorIN6pinmem4core5Route*
      .text._ZNSt6vectorIN6pinmem4core*12emplace_back* .text._ZN*St10_HashtableIm*4find*
      .text._ZN*St8_Rb_treeImm* .text._ZNSt8_Rb_treeI*24_M_get_insert_unique_pos*
      .text._ZNSt8_Rb_treeIm*6Waiter* .text._ZNSt8_Rb_treeImSt4pairIKmS0_IPvmE*
      .text._ZNSt8__detail9_Map_baseIm*6Reaper* .text._Z*4Pool*14_M_range_check*)
  }
}
INSERT BEFORE .text;
